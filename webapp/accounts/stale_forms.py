from typing import Any

from django import forms
from django.utils.crypto import salted_hmac


class FreshForm(forms.ModelForm[Any]):
    """Refuses to save over a change made since it was drawn, which could give back ended access."""

    seen = forms.CharField(required=False, widget=forms.HiddenInput)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        stored = {name: value for name, value in self.initial.items() if name != "last_login"}
        self._digest = salted_hmac(__name__, repr(stored), algorithm="sha256").hexdigest()
        self.initial = {**self.initial, "seen": self._digest}

    def clean(self) -> dict[str, Any] | None:
        if self.cleaned_data.get("seen") not in ("", self._digest):
            raise forms.ValidationError(
                "This was changed elsewhere after you opened it, so nothing is saved. Open it "
                "again, and repeat your change."
            )
        return super().clean()
