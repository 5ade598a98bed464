type: hostaway-watch
credential: hostaway
