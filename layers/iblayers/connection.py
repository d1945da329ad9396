"""What a dissector learns by following a connection, on any transport."""

from iblayers.declare import Label, Layer, Say, Uint, Word, tracked

CLIENT, SERVER = 0, 1
CONNECTION = tracked(
    "Connection",
    Layer(
        "conn",
        spec="",
        derived=[
            Uint("id", 64, "Names the connection: the number of the frame that first showed it"),
            Word("sender", 1, "The side that sent this frame", words={CLIENT: "client", SERVER: "server"}),
        ],
    ),
)
REMARK_KINDS = ("resent", "changed", "crossing")
CM_REMARK = tracked(
    "Place in the CM exchange",
    Layer(
        "cm.remark",
        spec="",
        derived=[
            Word("kind", 2, "What is irregular", words=dict(enumerate(REMARK_KINDS))),
            Label("text", "The same in words"),
        ],
        marks=[Say("{text}", tone="warning")],
    ),
)
