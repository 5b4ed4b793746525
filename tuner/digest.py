"""The hash behind fingerprints and cache keys."""

import hashlib
import json


def digest(*parts: object) -> str:
    """A hash of JSON values that is the same in every process."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
