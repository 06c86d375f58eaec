"""Plays SignalWire's cloud for `chat`, from nothing but the SWML and the webhooks' replies.

It follows SignalWire's documentation and the logs of real calls. Where those leave a question open,
it gives the answer that is harder on the app.
"""

from toolspan_signalwire.standin.call import StandIn

__all__ = ["StandIn"]
