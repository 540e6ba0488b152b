"""Alembic's entry point. `storage.db.engine` passes it a connection that is already in a transaction."""

from alembic import context

from storage.db.schema import metadata

context.configure(context.config.attributes["connection"], target_metadata=metadata, render_as_batch=True)
context.run_migrations()
