from spanledger.books import Books
from spanledger.server.timers import Job


def jobs(books: Books) -> list[Job]:
    settings = books.settings.audit
    if not settings.destinations:
        return []
    from spanledger.audit.publish import Publisher

    return [Job("publishing the checkpoint", settings.publish_every_minutes * 60, Publisher(books).publish)]
