"""The server's limits on requests and uploads. docs/access.md lists them."""

MIB = 1 << 20
UPLOAD_BYTES = 512 * MIB
LINE_BYTES = 32 * MIB
ATTACHMENT_LINE_BYTES = 96 * MIB
LOG_CHARACTERS = 1_000_000
JSON_BYTES = 4 * MIB
JSON_VALUES = 50_000
# In one line of a run file: enough for a finding of 50,000 series.
LINE_VALUES = 2_000_000
JSON_DEPTH = 32
REQUESTS_A_MINUTE = 6000
WAITING_JOBS = 10_000
HOLD_S = 6 * 3600
