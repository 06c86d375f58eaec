"""One shop's phone desk: as an app, as each platform's own agent, and the model that both ask."""
