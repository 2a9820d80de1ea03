from typing import Any

from rest_framework.pagination import PageNumberPagination


class Paging(PageNumberPagination):
    page_size = 50
    page_size_query_param = "page_size"
    max_page_size = 500

    def get_paginated_response_schema(self, schema: Any) -> Any:
        """OpenAPI 3.1 has no `nullable`, which is how DRF says that a link may be null."""
        page = super().get_paginated_response_schema(schema)
        link = {"type": ["string", "null"], "format": "uri"}
        page["properties"] |= {"next": link, "previous": link}
        return page
