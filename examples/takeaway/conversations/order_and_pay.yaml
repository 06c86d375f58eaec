from: "+15550100"
summary: {outcome: ordered, note: A biryani and two naan for delivery.}
turns:
  - caller: A biryani, two naan and a kulfi, please.
    model:
      - call: set_quantity
        with: {dish: biryani, count: 1}
      - call: set_quantity
        with: {dish: naan, count: 2}
      - call: set_quantity
        with: {dish: kulfi, count: 1}
      - We are out of kulfi. Is that for delivery or pickup?
    expect:
      results: [$12.00, $18.00, must be one of]
      errors: set_quantity
      events:
        - cart: {items: {biryani: 1}}
        - cart: {items: {biryani: 1, naan: 2}, cents: 1800}

  - caller: Delivery.
    model:
      - call: deliver
      - What is the address?
    expect:
      agent: get_address

  - caller: 12 Valencia Street, 94110.
    model:
      - call: submit_get_address
        with: {answer: {street: 12 Valencia Street, zip_code: "94110"}}
      - call: pay
      - Shall I charge eighteen dollars to your card?
    expect:
      agent: checkout
      errors: pay  # It waits for a yes.
      userdata: {address: {zip_code: "94110"}, is_paid: false}

  - caller: yes
    model:
      - call: pay
      - call: hang_up
      - That is paid, and on its way.
    expect:
      events: [paid]
      userdata: {is_paid: true}
      ended: true
