"""The job that a pool worker runs. Only workers load the parsers, so those imports are local."""

from ensemble.evidence.digest.items import Digest, Groups


def make_digest(data: bytes | None, summaries: Groups, with_picture: bool) -> Digest:
    if data is None:
        return Digest.of(summaries)
    from ensemble.evidence.digest.describe import describe

    groups = {**describe(data), **summaries}
    if not with_picture:
        return Digest.of(groups)
    from ensemble.evidence.digest.picture import picture_of

    return Digest.of(groups, picture_of(data))
