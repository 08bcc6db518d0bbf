// Package topology shares one versioned layout among the instances of a
// service.
//
// A [Store] holds a [Document] and changes it only by compare-and-swap.
// [Memory] serves one process, [File] one machine, and the stores of the
// PostgreSQL, MySQL and etcd adapters a fleet. [Update] edits the document, and a [Follower] routes by its latest
// version.
package topology

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/secret"
)

var (
	// ErrNotFound means that the store holds no document yet.
	ErrNotFound = errors.New("topology: no document")
	// ErrConflict means that a swap did not follow the stored version, and
	// changed nothing.
	ErrConflict = errors.New("topology: version conflict")
	// ErrInvalid means that a document or a configuration was refused. A swap
	// that fails with it changed nothing.
	ErrInvalid = errors.New("topology: invalid")
	// ErrRewound means that the stored document was replaced without raising its
	// version, by an edit or a restored backup. Those who saw the old one keep it.
	ErrRewound = errors.New("topology: version did not rise")
	// ErrCopied means that an SQL store was restored or copied from another database, and so may
	// lead to another cluster's nodes. The store's MarkCopy or MarkOriginal says what it is.
	ErrCopied = fmt.Errorf("%w: it was copied from another database, and may lead to the original's nodes", ErrInvalid)
)

// A Store holds one document. Implementations must be safe for concurrent use,
// and must not share a document's slices with their callers.
type Store interface {
	// Load returns the document, or ErrNotFound before the first swap. It is
	// linearizable: it sees every swap that ended before it began.
	Load(ctx context.Context) (Document, error)
	// CompareAndSwap stores next if next.Version is the stored version plus
	// one; version 1 creates the document. Otherwise it returns ErrConflict.
	// After any error but ErrConflict and ErrInvalid the swap may have
	// happened, or may yet happen for as long as the stored version is the same.
	CompareAndSwap(ctx context.Context, next Document) error
	// Watch yields the current document, as soon as there is one, and then
	// newer ones until ctx ends. It may skip versions. When the store fails,
	// it yields the error and carries on.
	Watch(ctx context.Context) iter.Seq2[Document, error]
}

// Update loads the document, edits it and swaps the result in as the next
// version, which it returns. If the store is empty, edit gets the zero
// Document, with empty Salts. The Version that edit returns is ignored.
//
// When another writer gets in first, Update starts again, so edit may run
// several times. Any other error, edit's included, ends it.
//
// If the document has Fencing, an edit that the stores would not follow fails
// with [ErrInvalid]. It may change salts, addresses, zones and weights, and add
// or remove a node that has no keys. A new address with a password is refused too.
func Update(ctx context.Context, store Store, edit func(Document) (Document, error)) (Document, error) {
	for ctx.Err() == nil {
		current, err := store.Load(ctx)
		if errors.Is(err, ErrNotFound) {
			current = Document{Salts: sharding.NewSalts()}
		} else if err != nil {
			return Document{}, err
		}
		next, err := edit(current.Clone())
		if err == nil && current.Fencing != nil {
			next.Fencing = cmp.Or(next.Fencing, current.Fencing)
			err = checkEdit(current, next)
		}
		if err == nil {
			err = CheckAddresses(ctx, store, next)
		}
		if err != nil {
			return Document{}, err
		}
		next.Version = current.Version + 1
		err = store.CompareAndSwap(ctx, next)
		if err == nil {
			return next.Clone(), nil
		}
		if !errors.Is(err, ErrConflict) {
			return Document{}, err
		}
	}
	return Document{}, ctx.Err()
}

// CheckAddresses fails with [ErrInvalid] if a node's address has a password, unless the
// store has that very address already. It is for a [Store] to call before a swap.
func CheckAddresses(ctx context.Context, store Store, next Document) error {
	if next.Layout == nil || secret.CheckNodes(next.Layout.Nodes(), nil) == nil {
		return nil
	}
	var saved []sharding.Node
	switch current, err := store.Load(ctx); {
	case err == nil:
		saved = current.Layout.Nodes()
	case !errors.Is(err, ErrNotFound):
		return err
	}
	if err := secret.CheckNodes(next.Layout.Nodes(), saved); err != nil {
		return invalidDocument(err)
	}
	return nil
}

// checkSuccessor returns ErrConflict unless next directly follows stored.
func checkSuccessor(stored, next uint64) error {
	if next != stored+1 {
		return fmt.Errorf("%w: version %d cannot follow %d", ErrConflict, next, stored)
	}
	return nil
}
