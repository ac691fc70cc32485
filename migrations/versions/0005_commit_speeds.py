"""The packed speeds of each commit and device. The rows start out of date, and analysis fills them."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "commit_speeds",
        sa.Column("project", TEXT, nullable=False),
        sa.Column("device", TEXT, nullable=False),
        sa.Column("commit", TEXT, nullable=False),
        sa.Column("digest", TEXT, nullable=True),
        sa.Column("packed", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("project", "device", "commit", name=op.f("pk_commit_speeds")),
    )
    op.create_index(
        op.f("ix_commit_speeds_project_commit_device_digest"),
        "commit_speeds",
        ["project", "commit", "device", "digest"],
    )
    op.execute(
        'INSERT INTO commit_speeds (project, device, "commit") '
        "SELECT DISTINCT project, coalesce(device_name, ''), \"commit\" FROM runs "
        'WHERE tracked AND "commit" IS NOT NULL'
    )
