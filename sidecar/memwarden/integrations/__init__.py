"""Memory for agent frameworks. Everything here is a gRPC client, with no rights of its own.

The public names are these and `langgraph.MemwardenStore`, which needs the extra of that name.
"""

from memwarden.integrations.context import FormattedContext, format_context
from memwarden.integrations.toolbox import Toolbox
from memwarden.integrations.tools import ToolError

__all__ = ["FormattedContext", "ToolError", "Toolbox", "format_context"]
