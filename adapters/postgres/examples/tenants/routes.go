package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/query"
	"github.com/sharding/sharding/shardsql"
)

var errBadRequest = errors.New("bad request")

func routes(s store) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /orgs/{org}/users", asTenant(answer(func(r *http.Request) (user, error) {
		var u user
		if err := json.NewDecoder(r.Body).Decode(&u); err != nil {
			return u, fmt.Errorf("%w: %w", errBadRequest, err)
		}
		if u.Org, u.Email = r.PathValue("org"), canonical(u.Email); !strings.Contains(u.Email, "@") {
			return u, fmt.Errorf("%w: %q is no e-mail address", errBadRequest, u.Email)
		}
		return u, s.addUser(r.Context(), u)
	})))
	mux.Handle("GET /orgs/{org}/users", asTenant(answer(func(r *http.Request) ([]user, error) {
		return s.usersOf(r.Context(), r.PathValue("org"))
	})))

	// These cross tenants.
	mux.Handle("GET /emails/{email}", answer(func(r *http.Request) (user, error) {
		return s.userByEmail(r.Context(), canonical(r.PathValue("email")))
	}))
	mux.Handle("GET /users", answer(func(r *http.Request) (page, error) {
		return s.allUsers(r.Context(), r.FormValue("cursor"))
	}))
	mux.Handle("GET /domains", answer(func(r *http.Request) (map[string]int, error) {
		return s.usersByDomain(r.Context())
	}))
	return http.MaxBytesHandler(mux, 4<<10)
}

// canonical gives an address the one spelling under which it is stored.
func canonical(email string) string { return strings.ToLower(strings.TrimSpace(email)) }

// asTenant is all that a tenant's handlers need. A real service would take the
// tenant from whoever has logged in.
func asTenant(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(w, r.WithContext(shardsql.WithKey(r.Context(), r.PathValue("org"))))
	})
}

func answer[T any](handle func(*http.Request) (T, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), 30*time.Second)
		defer cancel()
		result, err := handle(r.WithContext(ctx))
		switch {
		case err == nil:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(result) // fails only if the client has gone
		case errors.Is(err, errBadRequest), errors.Is(err, query.ErrCursor), errors.Is(err, migrate.ErrInvalid):
			http.Error(w, err.Error(), http.StatusBadRequest)
		case errors.Is(err, sql.ErrNoRows):
			http.NotFound(w, r)
		case errors.Is(err, errTaken):
			http.Error(w, err.Error(), http.StatusConflict)
		default:
			slog.ErrorContext(ctx, "request failed", "path", r.URL.Path, "error", err)
			http.Error(w, "the request failed", http.StatusInternalServerError)
		}
	})
}
