#!/usr/bin/env python3
"""Make up readings for the named samples, or for all, and put them in the bucket $BUCKET."""

import csv
import os
import random
import sys
from pathlib import Path

import botocore.session


def readings(temperature):
    """The half-life is 20 hours at 20 degrees, and halves with each 10 degrees more."""
    half_life = 20 * 2 ** ((20 - temperature) / 10)
    values = [100 * 2 ** (-hours / half_life) * random.gauss(1, 0.02) for hours in range(49)]
    return "hours,concentration\n" + "".join(f"{t},{c:.4f}\n" for t, c in enumerate(values))


def connect():
    """Use the profile's key, as the jobs do. Without one, botocore would ask the network for it."""
    session = botocore.session.Session()
    profile = session.get_scoped_config()
    names = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
    key = {name: profile.get(name) for name in names}
    if not (key["aws_access_key_id"] and key["aws_secret_access_key"]):
        sys.exit("Put your key in ~/.aws/credentials, under [default] or the name in AWS_PROFILE.")
    return session.create_client("s3", os.environ.get("AWS_REGION"), **key)


os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
bucket = os.environ.get("BUCKET") or sys.exit("Name your bucket first: export BUCKET=...")
sheet = Path(__file__).with_name("samples.csv").read_text("utf-8-sig").splitlines()
temperatures = {row["sample"]: float(row["temperature"]) for row in csv.DictReader(sheet)}
if unknown := [sample for sample in sys.argv[1:] if sample not in temperatures]:
    sys.exit(f"samples.csv has no sample {unknown[0]}.")
store = connect()
for sample in sys.argv[1:] or temperatures:
    store.put_object(Bucket=bucket, Key=f"decay/{sample}.csv", Body=readings(temperatures[sample]))
    print(f"s3://{bucket}/decay/{sample}.csv")
