from: "+15550100"
turns:
  - caller: I was born on 9 March 1984. Can I come in on 6 May at nine?
    model:
      - call: identify
      - call: submit_identify
        with: {answer: {born: 1984-03-09}}
      - call: to_scheduling
      - call: book
        with: {day: 2030-05-06, at: 09:00}
      - call: free_times
        with: {day: 2030-05-06}
      - Nine is taken. I have half past ten, or two.
    expect:
      agent: scheduling
      results: [has begun, Verified, Transferred, not free, 10:30]
      errors: book

  - caller: 10:30, and I'll pay my bill.
    model:
      - call: book
        with: {day: 2030-05-06, at: 10:30}
      - call: to_billing
      - call: balance
      - call: pay
        with: {dollars: 40}
      - You are booked. Shall I charge forty dollars to your card?
    expect:
      agent: billing
      errors: pay  # It waits for a yes.
      userdata: {booked: [2030-05-06T10:30:00], paid: 0}

  - caller: yes
    model:
      - call: pay
        with: {dollars: 40}
      - call: hang_up
      - That is paid. See you on 6 May.
    expect:
      userdata: {paid: 40}
      ended: true
