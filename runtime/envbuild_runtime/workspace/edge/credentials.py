"""Recognises credentials, by a file's name or by its first bytes, so that they stay on the host."""

import re

from envbuild_runtime.workspace.gitignore import IgnorePatterns

HEAD_BYTES = 64 * 1024
"""How much of the start of a file is searched for a credential."""

_CREDENTIAL_NAMES = IgnorePatterns(
    """
    .env .env.* .env-* .env_* *.env .envrc .envrc.* .dev.vars .dev.vars.* .mcp.json **/.cursor/mcp.json
    kubeconfig kubeconfig.y*ml kubeconfig.json *.kubeconfig *.tfvars *.tfvars.json .terraformrc credentials.tfrc.json
    master.key **/config/credentials/*.key
    !*.example !*.sample !*.template !*.dist !.env[-_]example !.env[-_]sample !.env[-_]template
    !example.env !sample.env !example.tfvars
    .ssh/ .gnupg/ .aws/ .azure/ .password-store/ **/.config/gcloud/ **/.config/gh/ **/.kube/config
    **/.docker/config.json **/.cargo/credentials* **/.gem/credentials **/.streamlit/secrets.toml
    **/huggingface/token **/.claude/.credentials.json **/.codex/auth.json
    .netrc _netrc .git-credentials .pypirc .pgpass .vault-token .htpasswd .s3cfg *.tfstate *.tfstate.backup
    id_rsa id_dsa id_ecdsa id_ecdsa_sk id_ed25519 id_ed25519_sk *.p12 *.pfx *.ppk *.jks *.keystore *.kdbx
    """.split()  # noqa: SIM905
)
_TOOL_SETTINGS = (".npmrc", ".yarnrc", ".yarnrc.yml", "pip.conf", "pip.ini", "uv.toml", ".condarc", ".gitconfig")
_TOKEN = re.compile(
    rb"(?:_authToken|_auth|_password|npmAuthToken|npmAuthIdent)\"?[ \t]*[=:][ \t]*\"?[^\s$\"]"
    rb"|://[^\s/@${]{1,512}@|(?i:extraheader)[ \t]*="
)
_KEY = re.compile(
    rb"^(?:\xef\xbb\xbf)?[ \t]*(?:-----BEGIN [A-Z0-9 ]{0,40}PRIVATE KEY(?: BLOCK)?-----[ \t\r]*$|AGE-SECRET-KEY-1"
    rb"|client-key-data: *[A-Za-z0-9+/]{40})",
    re.MULTILINE,
)
_KEY_MARKERS = (b"PRIVATE KEY", b"AGE-SECRET-KEY-1", b"client-key-data")
_SOURCE_CODE = re.compile(r".*\.(?:pyi?|[cm]?[jt]sx?|go|rs|java|kt|scala|rb|php|cs|swift|exs?|c|cc|cpp|h|hpp|md|rst)")
_SERVICE_ACCOUNT = re.compile(rb'"private_key"\s*:\s*"-----BEGIN ')


def has_credential_name(path: str, is_folder: bool) -> bool:
    """Return whether `path` has a name that is normally used for credentials, in any letter case."""
    return bool(_CREDENTIAL_NAMES.last_match(path.lower(), is_folder))


def holds_credential(name: str, head: bytes) -> bool:
    """Return whether the file `name`, which starts with `head`, holds a private key or a tool's access token.

    Source code and documents often quote a key as an example, so they count only if they start with one.
    """
    if name in _TOOL_SETTINGS or (name == "config" and b"repositoryformatversion" in head):
        return _TOKEN.search(head) is not None
    if not any(marker in head for marker in _KEY_MARKERS):
        return False
    if _SOURCE_CODE.fullmatch(name.lower()):
        return _KEY.match(head.lstrip()) is not None
    return bool(_KEY.search(head) or (name.endswith(".json") and _SERVICE_ACCOUNT.search(head)))
