type: sheet-watch
credential: google
spreadsheetId: THE_ID_IN_THE_SHEETS_ADDRESS
range: Form responses 1
keyColumn: Email
