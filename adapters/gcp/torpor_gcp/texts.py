"""Reading a run of pages or messages, without bringing much more than `MAX_READ` into memory.

Nothing says how long a document is before it is read. But the documents lie in order of their
names, each text's pieces just after its head, and a query's reply is a stream. So the read hangs
up once it has enough.
"""

from collections.abc import Callable

from torpor.model.store import MAX_READ
from torpor_gcp import documents
from torpor_gcp.database import Database, Document

_DOCUMENTS_AT_ONCE = 300


async def read_texts(
    database: Database, path_of: Callable[[int], str], start: int, stop: int
) -> list[str]:
    """The texts from `start` to `stop - 1`, up to `MAX_READ` or to the first that is not whole."""
    texts: list[str] = []
    found: dict[str, Document] = {}
    size = 0
    for number in range(start, stop):
        path = path_of(number)
        if path not in found:
            limit = min(stop - number, _DOCUMENTS_AT_ONCE)
            read = await database.between(path, path_of(stop), limit, MAX_READ - size)
            found = {document.path: document for document in read}
        text = await _join(database, path, found)
        if text is None:
            break
        texts.append(text)
        size += len(text)
        if size >= MAX_READ:
            break
    return texts


async def _join(database: Database, path: str, found: dict[str, Document]) -> str | None:
    """The text whose head is at `path`. Pieces that the stream did not reach are read now."""
    if path not in found:
        return None
    paths = [path, *documents.piece_paths(path, found[path].fields)]
    found.update(await database.get(name for name in paths if name not in found))
    if not all(name in found for name in paths):
        return None
    return "".join(found[name].fields["text"] for name in paths)
