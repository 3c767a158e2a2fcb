"""The files that are taken for credentials and stay on the host: by name, or by what they start with."""

import re

from envbuild_runtime.workspace.patterns import Patterns

HEAD_BYTES = 64 * 1024

_NAMES = Patterns(
    """
    .env .env.* *.env .dev.vars !*.example !*.sample !*.template !*.dist !example.env !sample.env
    .ssh/ .gnupg/ .aws/ .azure/ .password-store/ **/.config/gcloud/ **/.config/gh/ **/.kube/config
    **/.docker/config.json **/.cargo/credentials* **/.gem/credentials **/.streamlit/secrets.toml
    **/huggingface/token **/.claude/.credentials.json **/.codex/auth.json
    .netrc _netrc .git-credentials .pypirc .pgpass .vault-token .htpasswd .s3cfg *.tfstate *.tfstate.backup
    id_rsa id_dsa id_ecdsa id_ecdsa_sk id_ed25519 id_ed25519_sk *.p12 *.pfx *.ppk *.jks *.keystore *.kdbx
    """.split()  # noqa: SIM905
)
_SETTINGS = (".npmrc", ".yarnrc", ".yarnrc.yml", "pip.conf", "pip.ini", "uv.toml", ".condarc", ".gitconfig")
_TOKEN = re.compile(
    rb"(?:_authToken|_auth|_password|npmAuthToken|npmAuthIdent)\"?[ \t]*[=:][ \t]*\"?[^\s$\"]"
    rb"|://[^\s/@${]{1,512}@|(?i:extraheader)[ \t]*="
)
_KEY = re.compile(rb"^-----BEGIN [A-Z0-9 ]{0,40}PRIVATE KEY(?: BLOCK)?-----\r?$|^AGE-SECRET-KEY-1", re.MULTILINE)
_KEY_FILE_STARTS = (b"-----BEGIN ", b"Bag Attributes", b"AGE-SECRET-KEY-1", b"# created: ")
_SERVICE_ACCOUNT = re.compile(rb'"private_key"\s*:\s*"-----BEGIN ')


def has_credential_name(path: str, is_folder: bool) -> bool:
    return bool(_NAMES.verdict(path.lower(), is_folder))


def holds_credential(name: str, head: bytes) -> bool:
    """Whether the file is a private key, or a tool's settings with a token. Source code that quotes one is neither."""
    if name in _SETTINGS or (name == "config" and b"repositoryformatversion" in head):
        return _TOKEN.search(head) is not None
    if head.lstrip().startswith(_KEY_FILE_STARTS) or name.lower().endswith((".pem", ".key")):
        return _KEY.search(head) is not None
    return name.endswith(".json") and _SERVICE_ACCOUNT.search(head) is not None
