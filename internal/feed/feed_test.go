package feed

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWatchYieldsOnlyNews(t *testing.T) {
	failures := map[string]error{"absent": errors.New("absent"), "down": errors.New("down")}
	reads := []string{"absent", "1", "1", "down", "down", "1", "down", "3", "03", "absent", "4"}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	source := Source[uint64]{
		Read: func(context.Context) ([]byte, error) { return []byte(reads[0]), failures[reads[0]] },
		Decode: func(data []byte) (uint64, uint64, error) {
			version, err := strconv.ParseUint(string(data), 10, 64)
			return version, version, err
		},
		Wait: func(context.Context) {
			if reads = reads[1:]; len(reads) == 0 {
				cancel()
			}
		},
		ErrNotFound: failures["absent"],
		ErrRewound:  errors.New("rewound"),
	}
	var got []string
	for value, err := range source.Watch(ctx) {
		got = append(got, fmt.Sprintf("%d %.7v", value, err))
	}
	assert.Equal(t, []string{"1 <nil>", "0 down", "0 down", "3 <nil>", "0 rewound", "0 absent", "4 <nil>"}, got)
}
