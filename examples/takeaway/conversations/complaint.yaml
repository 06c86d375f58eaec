needs: warm_transfer
from: "+15550100"
summary: {outcome: complaint, note: The last order came cold.}
turns:
  - caller: My last order came cold. I want to talk to someone.
    model:
      - call: to_the_manager
        with: {reason: Their last order came cold.}
      - I am sorry. The manager is next.
    expect:
      transferred_to: "+15550199"
      briefing: came cold
