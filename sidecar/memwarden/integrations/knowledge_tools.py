"""The tools that read knowledge files and skills. A model reads their docstrings."""

from typing import Annotated, Any

from pydantic import Field

from memwarden.client import Client
from memwarden.client.calls import RunOptions
from memwarden.integrations.tool_calls import tool
from memwarden.text import text_if_any

PART_CHARACTERS = 20_000


class KnowledgeTools:
    def __init__(self, client: Client, options: RunOptions) -> None:
        self._client = client
        self._options = options

    @tool
    def knowledge_context(self) -> dict[str, Any]:
        """Get your standing documents, such as persona and rules, and the list of your skills.

        Call it before you start a task. To use a skill, read its path with knowledge_read.
        """
        turn = self._client.turn_context(**self._options)
        return {
            "documents": [_of(each, "path", "tier", "content") for each in turn.documents],
            "skills": [_of(each, "name", "description", "path", "tier") for each in turn.skills],
        }

    @tool
    def knowledge_search(
        self,
        query: Annotated[str, Field(description="A question or keywords.")],
        limit: Annotated[int, Field(ge=1, le=50, description="The most results.")] = 5,
    ) -> dict[str, Any]:
        """Search the knowledge files, such as runbooks and product notes, for passages."""
        hits = self._client.search_files(query, limit=limit, **self._options)
        return {"passages": [_of(hit, "path", "tier", "start_line", "content") for hit in hits]}

    @tool
    def knowledge_list(
        self,
        path: Annotated[str, Field(description="A folder. Leave it out for every file.")] = "",
        page_token: Annotated[str, Field(description="The last call's next_page_token.")] = "",
    ) -> dict[str, Any]:
        """List the knowledge files in a folder and below it, such as a skill's."""
        page = self._client.list_files(path, page_token=page_token, **self._options)
        files = [_of(each.file, "path", "tier", "size") for each in page.entries]
        more = {"next_page_token": page.next_page_token} if page.next_page_token else {}
        return {"files": files, **more}

    @tool
    def knowledge_read(
        self,
        path: Annotated[str, Field(description="Such as skills/refunds/SKILL.md.")],
        offset: Annotated[int, Field(ge=0, description="The last call's next_offset.")] = 0,
    ) -> dict[str, Any]:
        """Read a knowledge file or a skill. A long one comes in parts."""
        file = self._client.read_file(path, **self._options).file
        shown, end = _of(file, "path", "tier"), offset + PART_CHARACTERS
        text = text_if_any(file.data or b"") if file.content is None else file.content
        if text is None:
            return shown | {"binary": True, "size": file.size}
        more = {"next_offset": end} if end < len(text) else {}
        return shown | {"content": text[offset:end], **more}


def _of(value: object, *names: str) -> dict[str, Any]:
    return {name: getattr(value, name) for name in names}
