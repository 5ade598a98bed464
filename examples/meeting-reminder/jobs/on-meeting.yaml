type: calendar-watch
credential: google
calendarId: you@example.com
leadMinutes: 10
