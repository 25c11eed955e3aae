from concurrent.futures import ThreadPoolExecutor

import pytest

from gridbatch.model.errors import UsageError
from gridbatch.net.credentials import (
    TLS_VARIABLES,
    TOKEN_VARIABLE,
    Credentials,
    TlsFiles,
    default_token_file,
    find_tls,
    find_token,
)


@pytest.fixture(autouse=True)
def new_user(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    for variable in (TOKEN_VARIABLE, *TLS_VARIABLES):
        monkeypatch.delenv(variable, raising=False)


def test_programs_that_start_together_make_one_private_token():
    with ThreadPoolExecutor(16) as threads:
        (token,) = set(threads.map(find_token, [None] * 16))
    path = default_token_file()
    assert path.read_text() == token + "\n"
    assert path.stat().st_mode & 0o777 == 0o600
    assert list(path.parent.iterdir()) == [path]
    assert token not in repr(Credentials(token))


def test_the_most_specific_source_wins(monkeypatch, tmp_path):
    (tmp_path / "token").write_text("from the file\r\n")
    monkeypatch.setenv(TOKEN_VARIABLE, "from the environment")
    assert find_token("given", tmp_path / "token") == "given"
    assert find_token(None, tmp_path / "token") == "from the file"
    assert find_token() == "from the environment"
    assert not default_token_file().exists()


def test_a_missing_or_empty_token_is_refused(tmp_path):
    with pytest.raises(UsageError, match="No such file"):
        find_token(None, tmp_path / "token")
    (tmp_path / "token").write_text("\n")
    with pytest.raises(UsageError, match="is empty"):
        find_token(None, tmp_path / "token")
    with pytest.raises(UsageError, match="is empty"):
        find_token("")


def test_tls_needs_all_three_files(monkeypatch, tmp_path):
    cert, key, ca = (tmp_path / name for name in ("cert", "key", "ca"))
    assert find_tls() is None
    with pytest.raises(UsageError, match="GRIDBATCH_TLS_CA"):
        find_tls(cert, key)
    monkeypatch.setenv("GRIDBATCH_TLS_CA", str(ca))
    assert find_tls(cert, key) == TlsFiles(cert, key, ca)
