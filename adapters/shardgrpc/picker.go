package shardgrpc

import (
	"errors"
	"math/rand/v2"
	"strconv"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/balance"
)

type picker struct {
	pool     *balance.Pool
	ready    map[string]balancer.Picker // by node ID
	fallback balancer.Picker            // says why no node is up, or has the call wait
}

func (p *picker) Pick(info balancer.PickInfo) (balancer.PickResult, error) {
	key, _ := info.Ctx.Value(keyInContext{}).(string)
	if key == "" {
		key = strconv.FormatUint(rand.Uint64(), 36)
	}
	var child balancer.Picker
	call, err := p.pool.Start(info.Ctx, key, func(node sharding.Node) error {
		child = p.ready[node.ID]
		return nil
	})
	if errors.Is(err, balance.ErrUnavailable) {
		return p.fallback.Pick(info)
	}
	// gRPC holds the call until the next picker or the end of its context. A picker
	// follows when the node connects or is given up on, or the balancer is replaced.
	if err != nil || child == nil {
		call.Release()
		return balancer.PickResult{}, balancer.ErrNoSubConnAvailable
	}
	result, err := child.Pick(info)
	if err != nil {
		call.Release()
		return result, err
	}
	childDone := result.Done
	result.Done = func(done balancer.DoneInfo) {
		judge(call, done)
		call.Release()
		if childDone != nil {
			childDone(done)
		}
	}
	return result, nil
}

// judge is silent about a call that was never sent, or that its caller ended.
func judge(call *balance.Call, done balancer.DoneInfo) {
	switch code := status.Code(done.Err); {
	case !done.BytesSent:
	case code == codes.Unavailable, code == codes.DeadlineExceeded && !done.BytesReceived:
		call.Report(balance.Failed(done.Err))
	case done.BytesReceived:
		call.Report(nil)
	}
}
