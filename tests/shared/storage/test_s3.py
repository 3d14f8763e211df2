from urllib.parse import parse_qs, urlsplit

import pytest

from kuntur.shared.classad import ClassAd, literal
from kuntur.shared.storage import s3


@pytest.mark.parametrize(
    ("url", "endpoint", "region", "address", "signed_for"),
    [
        ("s3://b/a b", "", "", "https://b.s3.amazonaws.com/a%20b", "us-east-1"),
        ("s3://b/k", "", "eu-west-1", "https://b.s3.eu-west-1.amazonaws.com/k", "eu-west-1"),
        (
            "s3://b.s3.us-west-2.amazonaws.com/k",
            "",
            "x",
            "https://b.s3.us-west-2.amazonaws.com/k",
            "us-west-2",
        ),
        ("s3://s3.example.org/b/k", "http://other:1", "r", "https://s3.example.org/b/k", "r"),
        ("s3://store:9000/b/k", "http://store:9000/", "", "http://store:9000/b/k", "us-east-1"),
        ("s3://b/k", "http://store:9000", "", "http://store:9000/b/k", "us-east-1"),
        ("gs://b/k", "http://store:9000", "", "https://storage.googleapis.com/b/k", "us-east-1"),
    ],
)
def test_the_forms_of_a_url(url, endpoint, region, address, signed_for):
    assert s3.locate(url, endpoint, region) == (address, signed_for)


def access_with(content, **attributes):
    job = ClassAd({name: literal(value) for name, value in attributes.items()})
    return s3.S3Access.of(job, lambda _: content)


@pytest.mark.parametrize(
    "content", [b"key", b" key\r\n\r\n", b"\xef\xbb\xbfkey\n", "key\r\n".encode("utf-16")]
)
def test_a_key_file_is_read_however_it_was_saved(content):
    assert access_with(content, EC2AccessKeyId="a", EC2SecretAccessKey="b").key == (
        "key",
        "key",
        None,
    )


def test_a_profiles_session_token_is_sent_and_its_secret_is_not():
    content = b"[lab]\naws_access_key_id=ID\naws_secret_access_key = hush\naws_session_token = t/+"
    address = access_with(content, AWSCredentialsFile="c", AWSProfile="lab").address(
        "GET", "s3://b/k"
    )
    assert parse_qs(urlsplit(address).query)["X-Amz-Security-Token"] == ["t/+"]
    assert "hush" not in address
    with pytest.raises(s3.S3Error, match=r"^c has no keys for the profile lab$"):
        access_with(b"hush", AWSCredentialsFile="c", AWSProfile="lab")


def test_a_public_object_needs_no_extra_and_a_signed_one_names_it(monkeypatch):
    monkeypatch.setattr(s3, "can_sign", lambda: False)
    assert access_with(b"").address("GET", "s3://b/k") == "https://b.s3.amazonaws.com/k"
    with pytest.raises(s3.S3Error, match=r"kuntur\[s3\]"):
        access_with(b"k", EC2AccessKeyId="a", EC2SecretAccessKey="b").address("GET", "s3://b/k")
