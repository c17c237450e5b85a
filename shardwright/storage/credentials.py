"""Passwords and signatures in URLs. They are taken out as a URL comes in, and put back only for a request.

So no manifest, message or stored path can hold one. `https://me:pw@host/a.csv?sig=x` goes through the program as
`https://hidden@host/a.csv`, to which names can be joined as to any URL. A query may also choose the file, so the same
URL with another secret becomes `https://hidden_2@host/a.csv`, and so on in the order in which they were given.
The secrets stay in memory, and reach workers in pickles.
"""

import itertools
import re
import threading
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from shardwright.errors import UsageError

_HIDDEN = "hidden"
_IS_HIDDEN = re.compile(rf"[^:/]+://{_HIDDEN}(_\d+)?@")
# The second form is a password with a slash in it, as those of S3 have.
_USER = re.compile(r"(?:[^/?]*|[^/:?\[]*:(?!\d*[/?])[^@]*)@")
_NAMED_QUERY = re.compile(r"\?[\w.-]+=")
_URL_IN_TEXT = re.compile(r"(?<![\w+.-])[\w+.-]+://[^\s'\"]+")
_WEB = ("http", "https")
_GLOB_ONLY = ("s3", "s3a", "gs", "gcs", "memory")  # In these, a question mark is always a wildcard.

Secret = tuple[str, str]  # What stands before the host, with its "@", and the query, with its "?".
_secrets: dict[str, Secret] = {}
_adding = threading.Lock()


class _HiddenUrl(str):
    """Pickles with its secret, so that a Reader still works in a loader's processes."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_url, (str(self), _secrets[self])


def _restore_url(url: str, secret: Secret) -> str:
    learn({url: secret})
    return _HiddenUrl(url)


def known_secrets() -> dict[str, Secret]:
    """All that this process has taken out of URLs, for a worker to `learn`."""
    return dict(_secrets)


def learn(secrets: Mapping[str, Secret]) -> None:
    _secrets.update(secrets)


def is_web(url: str) -> bool:
    return url.partition("://")[0].lower() in _WEB


def is_hidden(url: str) -> bool:
    return _IS_HIDDEN.match(url) is not None


def was_given(url: str) -> bool:
    """Whether this very URL came with a secret, and not just one near it."""
    return url in _secrets


def _parts(url: str) -> tuple[str, str, Secret | None]:
    """The scheme, the host with the path, and the secret if there is one."""
    scheme, _, rest = url.partition("://")
    user = found[0] if (found := _USER.match(rest)) else ""
    place, query = rest[len(user) :], ""
    if is_web(url):
        place, mark, query = place.partition("?")
        query = mark + query
    elif scheme not in _GLOB_ONLY and (found := _NAMED_QUERY.search(place)):
        place, query = place[: found.start()], place[found.start() :]
    # On the web a lone name is a token. Elsewhere it is an account or a container, as in abfs://data@account.
    user = "" if is_hidden(url) else user
    has_password = ":" in user or (bool(user) and is_web(url))
    return scheme, place, (user, query) if has_password or query else None


def hide(url: str) -> str:
    """The URL to use in place of one that may hold a secret."""
    scheme, place, secret = _parts(url)
    if secret is None:
        return _HiddenUrl(url) if url in _secrets else url
    with _adding:
        names = (f"{scheme}://{_HIDDEN}{f'_{n}' if n > 1 else ''}@{place.rstrip('/')}" for n in itertools.count(1))
        return _HiddenUrl(next(name for name in names if _secrets.setdefault(name, secret) == secret))


def _secret_of(url: str) -> Secret:
    """Its own, or else that of the nearest folder above it, or else that of another file on its host."""
    host = "/".join(url.split("/")[:3])
    above = url
    while len(above) >= len(host):
        if above in _secrets:
            return _secrets[above]
        above = above.rpartition("/")[0]
    for other, secret in known_secrets().items():
        if other.startswith(f"{host}/"):
            return secret
    raise UsageError(
        f"{url} stands for a URL with a password or a query, which is never stored or shown. Give the whole URL again."
    )


def reveal(url: str, other: str | None = None) -> str:
    """The URL to send a request to: `url` itself, or `other` on the same host with the secret of `url`."""
    other = other or url
    hidden = _IS_HIDDEN.match(url)
    if hidden is None:
        return other
    user, query = _secret_of(url)
    return f"{url.partition('://')[0]}://{user}{other[hidden.end() :]}{query}"


def without_secrets(text: str, url: str = "") -> str:
    """Any text, fit to be shown or stored. A library's words about `url` may quote its password outside any URL."""

    def cleared(match: re.Match[str]) -> str:
        scheme, place, secret = _parts(match[0])
        return match[0] if secret is None else f"{scheme}://{_HIDDEN}@{place}"

    text = _URL_IN_TEXT.sub(cleared, text)
    if url and (secret := _parts(reveal(url))[2]):
        user, query = secret
        words = [user.removesuffix("@").split(":", 1)[-1], query[1:]]
        for word in filter(None, [*words, *map(unquote, words), words[0].partition("/")[0]]):
            text = re.sub(rf"(?<!\w){re.escape(word)}(?!\w)", _HIDDEN, text)
    return text
