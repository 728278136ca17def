"""`oidc-provider-mock` on 127.0.0.1.

    provider.add("ann", email="ann@example.com", groups=["finance"])   a person, verified unless told otherwise
    provider.settings(roles=[...])                                     the `[oidc]` table for it
    provider.authorize(url, "ann")                                     signs in there, and gives the callback's URL

The mock ignores PKCE and the secret, so those checks are added here. To make it misbehave, set `changes` (claims
of the ID token, None removing one), `signer` (claims and key to a token), or `answers` (a view for a path).
"""

import hashlib
import threading
import time
from base64 import urlsafe_b64encode
from operator import attrgetter

import flask
import httpx
import oidc_provider_mock
from authlib.integrations.flask_oauth2.requests import FlaskOAuth2Request
from joserfc import jwt
from joserfc.jwk import RSAKey
from oidc_provider_mock._app import OpenIDCode
from werkzeug.serving import make_server

SECRET_ENV, SECRET = "TEST_OIDC_SECRET", "the-secret-of-the-client"


def adapt_mock(monkeypatch):
    """The mock's last release for Python 3.11 uses names that Authlib's server side has since replaced."""
    for name in "redirect_uri", "data":
        monkeypatch.setattr(FlaskOAuth2Request, name, property(attrgetter(f"payload.{name}")), raising=False)

    def claims(self, client):
        config = self.get_jwt_config(None)
        return {"iss": config["iss"], "aud": [client.id], "exp": int(time.time()) + config["exp"]}

    monkeypatch.setattr(OpenIDCode, "get_client_claims", claims)
    monkeypatch.setattr(OpenIDCode, "get_client_algorithm", lambda self, _: self.get_jwt_config(None)["alg"])
    monkeypatch.setattr(OpenIDCode, "resolve_client_private_key", lambda self, _: self.get_jwt_config(None)["key"])


class IdentityProvider:
    def __init__(self):
        self.changes, self.signer, self.answers, self.paths = {}, None, {}, []
        self.secrets = []
        """Every code, verifier and token that has passed."""
        self._challenges = {}
        self._app = oidc_provider_mock.app(require_nonce=True)
        self._app.before_request(self._before)
        self._app.after_request(self._after)
        self._server = make_server("127.0.0.1", 0, self._app, threaded=True)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self._http = httpx.Client(base_url=self.url, verify=False, trust_env=False)
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True)
        self._thread.start()

    def settings(self, **settings):
        return {"issuer": self.url, "client_id": "metering", "client_secret_env": SECRET_ENV, **settings}

    def add(self, subject, **claims):
        claims = {"email": f"{subject}@example.com", "email_verified": True} | claims
        given = {name: value for name, value in claims.items() if value is not None}
        self._http.put(f"/users/{subject}", json=given).raise_for_status()

    def authorize(self, url, subject, **form):
        return self._http.post(url, data={"sub": subject, **form}).headers["location"]

    def rotate_key(self):
        self.key = RSAKey.generate_key(auto_kid=True)
        self.answers["/jwks"] = lambda: {"keys": [self.key.as_dict(private=False)]}
        self.signer = lambda claims, _: jwt.encode({"alg": "RS256", "kid": self.key.kid}, claims, self.key)

    def stop(self):
        if self._thread.is_alive():
            self._server.shutdown()
            self._thread.join()
            self._http.close()

    def _before(self):
        request = flask.request
        self.paths.append(request.path)
        if request.path in self.answers:
            return self.answers[request.path]()
        if request.path == "/oauth2/token":
            if (request.authorization.username, request.authorization.password) != ("metering", SECRET):
                return {"error": "invalid_client"}, 401
            verifier = request.form.get("code_verifier", "")
            self.secrets += [verifier]
            challenge = urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("=")
            if self._challenges.get(request.form.get("code")) != ("S256", challenge):
                return {"error": "invalid_grant", "error_description": "PKCE failed"}, 400
        return None

    def _after(self, response):
        given = flask.request.args
        if code := httpx.URL(response.location or "").params.get("code"):
            self._challenges[code] = given.get("code_challenge_method"), given.get("code_challenge")
            self.secrets += [code]
        if flask.request.path == "/oauth2/token" and "id_token" in (token := response.get_json(silent=True) or {}):
            if self.changes or self.signer:
                key = RSAKey.import_key(flask.g.oidc_provider_mock_storage.jwk.as_dict(is_private=True))
                claims = jwt.decode(token["id_token"], key).claims | self.changes
                sign = self.signer or (lambda claims, key: jwt.encode({"alg": "RS256"}, claims, key))
                token["id_token"] = sign({name: value for name, value in claims.items() if value is not None}, key)
                response.data = flask.json.dumps(token)
            self.secrets += [token["id_token"], token["access_token"], token["refresh_token"]]
        return response
