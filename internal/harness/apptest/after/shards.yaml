tables:
  users: {key: id, unique: [email]}
  feeds: {key: user_id}
  entries: {key: user_id}
  plans: reference
  sessions: global
  goose_db_version: versions
