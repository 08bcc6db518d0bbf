version: "2"
sql:
  - engine: postgresql
    schema: sqlc/postgres/schema.sql
    queries: sqlc/postgres/queries.sql
    gen:
      go:
        package: pgnotes
        out: pgnotes
        emit_prepared_queries: true
