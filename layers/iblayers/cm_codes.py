"""The outcomes that Communication Management reports, in words."""

TRANSPORTS = {0: "RC", 1: "UC", 2: "RD", 3: "extended"}

_PATH_PARTS = ("GID", "LID", "SL", "traffic class", "hop limit", "packet rate")
REJECT_REASONS = {
    1: "no queue pair available",
    2: "no end-to-end context available",
    3: "no resources available",
    4: "the sender gave up waiting",
    5: "unsupported request",
    6: "invalid communication ID",
    7: "invalid communication instance",
    8: "no listener for this service ID",
    9: "invalid transport type",
    10: "stale connection",
    11: "the reliable datagram channel does not exist",
    **{12 + index: f"primary {part} refused" for index, part in enumerate(_PATH_PARTS)},
    **{18 + index: f"alternate {part} refused" for index, part in enumerate(_PATH_PARTS)},
    24: "redirected to another port and CM",
    25: "redirected to another port",
    26: "invalid path MTU",
    27: "too few responder resources",
    28: "refused by the application",
    29: "RNR retry count refused",
    30: "duplicate local communication ID",
    31: "unsupported class version",
    32: "primary flow label refused",
    33: "alternate flow label refused",
    35: "vendor option not supported",
}

SIDR_STATUSES = {
    0: "valid",
    1: "no listener for this service ID",
    2: "refused by the application",
    3: "no queue pair available",
    4: "redirected",
    5: "unsupported class version",
}

APR_STATUSES = {
    0: "alternate path loaded",
    1: "invalid communication instance",
    2: "alternate paths not supported",
    3: "refused",
    4: "redirected",
    5: "same as the primary path",
    6: "queue pair number does not match",
    **{
        7 + index: f"alternate {part} refused"
        for index, part in enumerate(("LID", "GID", "flow label", "traffic class", "hop limit", "packet rate", "SL"))
    },
}
