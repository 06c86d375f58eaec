summary: {outcome: no_order, note: They live too far away for delivery.}
turns:
  - caller: One dal, delivered to 1 Ocean Avenue, 94112. How long will it take?
    model:
      - call: set_quantity
        with: {dish: dal, count: 1}
      - call: deliver
      - call: submit_get_address
        with: {answer: {street: 1 Ocean Avenue, zip_code: "94112"}}
      - call: ask_the_kitchen
      - We do not deliver there, but you can pick it up. I am asking the kitchen.
    expect:
      agent: counter
      results: [$8.00, has begun, cannot deliver, background]

  - wait: true

  - caller: I will pick it up, then.
    model:
      - call: pick_up
      - It takes ten minutes, and comes to eight dollars.
    expect:
      agent: checkout
      userdata: {address: null}
