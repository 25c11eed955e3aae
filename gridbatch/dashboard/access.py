"""Who may see the page: the holder of the token, or of the read-only key made from it."""

import hashlib
import hmac

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from gridbatch.dashboard.key import read_only_key

HEALTH_PATH = "/health"
_COOKIE_SECONDS = 30 * 24 * 3600
_REFUSAL = """\
This page needs the cluster's key.

In a browser, open the link in the master's log, or add /?key=KEY to this address.
From a program, send the header "Authorization: Bearer KEY".
`gridbatch token --read-only` prints KEY.
"""
# A browser keeps the part of the address after "#", which names a job, through form and redirect.
_FORM = """\
<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>gridbatch</title>
<h1>This page needs the cluster's key</h1>
<p><code>gridbatch token --read-only</code> prints it, and the link in the master's log ends in it.
<form>
<label>Key <input name="key" type="password" autocomplete="off" required></label>
<button>Open</button>
</form>
"""


def guard(token: str) -> Middleware:
    key = read_only_key(token)
    # A browser sends a host's cookies to all of its ports, so each cluster's has its own name.
    cookie_name = f"gridbatch-{hashlib.sha256(key.encode()).hexdigest()[:8]}"

    @web.middleware
    async def admit(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path == "/" and _is_same(request.query.get("key", ""), key):
            # The redirect takes the key out of the address bar.
            response = web.Response(status=303, headers={"Location": "./"})
            response.set_cookie(
                cookie_name,
                key,
                max_age=_COOKIE_SECONDS,
                httponly=True,
                secure=request.secure,
                samesite="Lax",
            )
            return response
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        bearer = given.strip() if scheme.lower() == "bearer" else ""
        if (
            request.path == HEALTH_PATH
            or _is_same(bearer, token)
            or _is_same(bearer, key)
            or _is_same(request.cookies.get(cookie_name, ""), key)
        ):
            return await handler(request)
        is_browser = request.path == "/" and "text/html" in request.headers.get("Accept", "")
        raise web.HTTPUnauthorized(
            text=_FORM if is_browser else _REFUSAL,
            content_type="text/html" if is_browser else "text/plain",
            headers={"WWW-Authenticate": "Bearer"},
        )

    return admit


def _is_same(given: str, secret: str) -> bool:
    return hmac.compare_digest(*(text.encode(errors="surrogatepass") for text in (given, secret)))
