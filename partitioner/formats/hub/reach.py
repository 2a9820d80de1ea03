"""Whether the Hub answers, so that a page can say so before anyone waits for a download."""

import http.client
import os
import ssl
import urllib.error
import urllib.request

_SECONDS = 4
_REMEDY = "Check the connection, or download the model elsewhere and give its folder."


def why_unreachable(repo: str) -> str | None:
    """It asks for one repository's headers, and sends no token."""
    if os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
        return (
            "HF_HUB_OFFLINE is set, so nothing is downloaded. Unset it, and start Stagecut again."
        )
    endpoint = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    try:
        request = urllib.request.Request(f"{endpoint}/api/models/{repo}", method="HEAD")
        urllib.request.urlopen(request, timeout=_SECONDS).close()
    except urllib.error.HTTPError as error:
        # A mirror may want a token, which only a download has.
        if error.code in (502, 503, 504):
            return f"The Hub answers with the status {error.code}. Try again later."
    except (OSError, ValueError, http.client.HTTPException) as error:
        # A download has certificates of its own, where this Python may have none.
        if not isinstance(getattr(error, "reason", None), ssl.SSLCertVerificationError):
            return f"The Hub cannot be reached from this server. {_REMEDY}"
    return None
