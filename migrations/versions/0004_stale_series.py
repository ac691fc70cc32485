"""The series whose history changed with no new result, until analysis has read them again."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "stale_series",
        sa.Column("seq", SERIAL, nullable=False),
        sa.Column("series", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("seq", name=op.f("pk_stale_series")),
        sqlite_autoincrement=True,
    )
