turns:
  - caller: Patient 1002, born 23 November 1990. What do I owe?
    model:
      - call: identify
      - call: submit_identify
        with: {answer: {patient: 1002, born: 1990-11-23}}
      - That does not match. Could you repeat the date?
    expect:
      agent: identify
      userdata: {verified: false}

  - caller: Sorry, 1991.
    model:
      - call: submit_identify
        with: {answer: {patient: 1002, born: 1991-11-23}}
      - call: to_billing
      - call: balance
      - You owe nothing.
    expect:
      agent: billing
      says: nothing
