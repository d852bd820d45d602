"""Where things are. Everything fetched, built or logged goes under CACHE."""

from pathlib import Path

COMPAT = Path(__file__).resolve().parent.parent
REPOSITORY = COMPAT.parent
CLIENTS = COMPAT / "clients"
DIFFERENTIAL = COMPAT / "differential"
EXACTLY_ONCE = COMPAT / "exactly-once"
KAFKA = COMPAT / "kafka" / "kafka"
CACHE = REPOSITORY / "target" / "compat"
LOGS = CACHE / "logs"
