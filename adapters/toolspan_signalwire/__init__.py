"""The `signalwire` backend: an `AgentBase` whose webhooks run the app."""

from __future__ import annotations

from typing import TYPE_CHECKING

from toolspan.backends import Backend, Capabilities, hookimpl

if TYPE_CHECKING:
    from toolspan import Tool

CAPABILITIES = Capabilities(
    handoff="emulated",  # The context changes, but it is toolspan that swaps prompt and tools.
    greeting="native",
    say="native",
    filler="native",
    end="native",
    transfer="native",
    warm_transfer="native",
    events="native",
    idle="native",
    history_limit="emulated",  # The platform wipes all of it, and the prompt quotes what may stay.
    hints="native",
    pronounce="native",
)

_SDK = ["signalwire-sdk", "signalwire-agents"]


@hookimpl
def toolspan_backends() -> list[Backend]:
    adapter = "toolspan_signalwire.adapter:SignalWireAdapter"
    return [Backend("signalwire", adapter, CAPABILITIES, sdk=_SDK, extra="signalwire")]


@hookimpl
def toolspan_export_targets() -> list[Backend]:
    exporter = "toolspan_signalwire.livewire:LivewireExporter"
    return [Backend("livewire", exporter, sdk=_SDK, extra="signalwire")]


@hookimpl
def toolspan_import_tools(source: object) -> list[Tool] | None:
    if getattr(source, "_livewire_tool", None) is not True:
        from toolspan_signalwire.leftovers import refuse

        refuse(source)
        return None
    from toolspan_signalwire.importing import imported

    return [imported(source)]
