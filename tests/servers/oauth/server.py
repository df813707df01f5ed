"""A token endpoint at /token, and a service at every other path, both checked by OAuthLib.

The arguments are the life of a token in seconds, and how many requests a token is good for. It
prints its port, and then a line for each request.
"""

import sys
from base64 import b64decode
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from urllib.parse import unquote_plus

from oauthlib.oauth2 import BackendApplicationServer, RequestValidator

CLIENT = ("weir:client", "s3cret +/%&=")
LIFE, USES = map(int, sys.argv[1:])

tokens = {}


class Validator(RequestValidator):
    def authenticate_client(self, request):
        given = (request.client_id, request.client_secret)
        if basic := request.headers.get("Authorization"):
            parts = b64decode(basic.removeprefix("Basic ")).decode().split(":", 1)
            given = tuple(map(unquote_plus, parts))
        request.client = SimpleNamespace(client_id=given[0])
        return given == CLIENT

    def validate_grant_type(self, client_id, grant_type, client, request):
        return grant_type == "client_credentials"

    def get_default_scopes(self, client_id, request):
        return []

    def validate_scopes(self, client_id, scopes, client, request):
        return set(scopes) <= {"read", "write"}

    def save_bearer_token(self, token, request):
        tokens[token["access_token"]] = SimpleNamespace(scopes=request.scopes, uses=0)

    def validate_bearer_token(self, token, scopes, request):
        if token not in tokens:
            return False
        tokens[token].uses += 1
        return tokens[token].uses <= USES and set(scopes) <= set(tokens[token].scopes)


provider = BackendApplicationServer(Validator(), token_expires_in=LIFE)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        request = (f"https://localhost{self.path}", "POST", body, dict(self.headers))
        if self.path == "/token":
            headers, answer, status = provider.create_token_response(*request)
        else:
            is_valid, _ = provider.verify_request(*request, scopes=["write"])
            headers, answer, status = {}, "", 200 if is_valid else 401
        print(self.path, status, flush=True)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.encode())


server = HTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
