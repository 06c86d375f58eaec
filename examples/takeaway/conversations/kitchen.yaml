needs: speak_up
summary: {outcome: no_order, note: They asked how long a biryani takes.}
turns:
  - caller: How long for a biryani?
    model:
      - call: set_quantity
        with: {dish: biryani, count: 1}
      - call: ask_the_kitchen
      - I am asking the kitchen. Anything else meanwhile?

  - wait: true
    model: The kitchen says twenty-five minutes.
    expect:
      late_results: [25 minutes]
      says: twenty-five
