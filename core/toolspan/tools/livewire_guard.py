"""An error for a tool that is given to livewire's own Agent, which would drop it in silence."""

from toolspan.types.errors import DefinitionError


class LivewireGuard:
    """The value of a tool's `_livewire_tool`, which livewire's Agent tests for truth."""

    def __bool__(self) -> bool:
        raise DefinitionError(
            "livewire's Agent cannot run a toolspan tool as it is. Pass it "
            'export_tools(tools, "livewire"), or use toolspan\'s Agent.'
        )
