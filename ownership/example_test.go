package ownership_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"sync"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/ownership"
)

// rooms is the state of one slot: the players in each of its rooms.
type rooms struct {
	sync.Mutex
	players map[string]int
}

func (r *rooms) enter(room string) int {
	r.Lock()
	defer r.Unlock()
	r.players[room]++
	return r.players[room]
}

func loadRooms(context.Context, ownership.Grant) (*rooms, error) {
	return &rooms{players: map[string]int{}}, nil
}

func saveRooms(context.Context, ownership.Grant, *rooms) error { return nil }

func Example() {
	ctx, store := context.Background(), ownership.NewMemory()

	member, err := ownership.Join(ctx, store, ownership.Config[*rooms]{
		Self:  sharding.Node{ID: "game-1", Addr: "10.0.0.1:8080"},
		Open:  loadRooms, // func(ctx, Grant) (*rooms, error), when a slot arrives
		Close: saveRooms, // func(ctx, Grant, *rooms) error, when it goes
	})
	if err != nil {
		log.Fatal(err)
	}

	err = member.Do(ctx, "lobby", func(_ context.Context, _ ownership.Grant, r *rooms) error {
		fmt.Println("players:", r.enter("lobby"))
		return nil
	})
	var elsewhere *ownership.NotOwnerError
	if errors.As(err, &elsewhere) {
		fmt.Println("ask", elsewhere.Owner.Addr)
	}

	if err := member.Leave(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: players: 1
}

func ExampleMember_UntilMove() {
	ctx := context.Background()
	member, err := ownership.Join(ctx, ownership.NewMemory(), ownership.Config[*rooms]{Self: sharding.Node{ID: "game-1"}, Open: loadRooms})
	if err != nil {
		log.Fatal(err)
	}
	left := make(chan error)
	export := func(ctx context.Context) string {
		go func() { left <- member.Leave(context.Background()) }() // as on SIGTERM
		<-ctx.Done()
		return "page 7"
	}
	save := func(ctx context.Context, progress string) error {
		fmt.Println("saved at", progress)
		return ctx.Err()
	}

	err = member.Do(ctx, "report:42", func(ctx context.Context, g ownership.Grant, _ *rooms) error {
		work, cancel := member.UntilMove(ctx, g)
		defer cancel()
		progress := export(work)   // returns early when work ends
		return save(ctx, progress) // for the next owner to go on from
	})
	fmt.Println(err, <-left)
	// Output:
	// saved at page 7
	// <nil> <nil>
}

func ExampleMember_Handler() {
	member, err := ownership.Join(context.Background(), ownership.NewMemory(), ownership.Config[*rooms]{
		Self: sharding.Node{ID: "game-1", Addr: "localhost:8080"}, Open: loadRooms,
	})
	if err != nil {
		log.Fatal(err)
	}

	room := func(r *http.Request) string { return r.PathValue("room") }
	http.Handle("POST /rooms/{room}", member.Handler(ownership.HandlerConfig{Key: room},
		func(w http.ResponseWriter, r *http.Request, _ ownership.Grant, state *rooms) {
			fmt.Fprintln(w, state.enter(room(r)))
		}))

	log.Fatal(http.ListenAndServe("localhost:8080", nil))
}
