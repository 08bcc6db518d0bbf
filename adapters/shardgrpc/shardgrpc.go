// Package shardgrpc sends each gRPC call to the server that owns its key. The
// servers come from gRPC's own resolver, and a [balance.Pool] chooses among them.
package shardgrpc

import (
	"context"
	"encoding/json"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"google.golang.org/grpc"
	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/serviceconfig"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/balance"
)

// Config configures [DialOption]. The zero value works.
type Config struct {
	// Pool configures placement, load, ejection and events. A node's ID is its
	// endpoint's hash key, if the resolver gave it one, or else its first address.
	Pool balance.PoolConfig
	// ServiceConfig is the JSON that you would give grpc.WithDefaultServiceConfig,
	// for retries, timeouts and health checks. It must name no balancing policy.
	ServiceConfig string
}

type keyInContext struct{}

// WithKey returns a context whose calls go to the owner of key. The key is not
// sent to the server. Calls with no key, or an empty one, are spread evenly.
func WithKey(ctx context.Context, key string) context.Context {
	return context.WithValue(ctx, keyInContext{}, key)
}

// DialOption makes a client balance its calls by key. It sets the default service
// config, so use it in place of grpc.WithDefaultServiceConfig. If cfg is invalid,
// grpc.NewClient fails.
func DialOption(cfg Config) grpc.DialOption {
	id := lastID.Add(1)
	text, err := serviceConfig(cfg.ServiceConfig, id)
	if err != nil {
		text, _ = serviceConfig("", id)
	} else {
		err = check(cfg.Pool)
	}
	policies.Store(id, &policy{pool: cfg.Pool, err: err})
	// The option and each client made with it hold the text, and nothing else needs the entry.
	runtime.AddCleanup(unsafe.StringData(text), func(id uint64) { policies.Delete(id) }, id)
	return grpc.WithDefaultServiceConfig(text)
}

// gRPC configures a balancer by JSON alone, which cannot hold functions. So the
// JSON has the ID of an entry in policies.
var (
	policies sync.Map
	lastID   atomic.Uint64
)

const policyName = "sharding_pool"

type policy struct {
	serviceconfig.LoadBalancingConfig
	pool balance.PoolConfig
	err  error // for ParseConfig to report, as DialOption cannot
}

type policyJSON struct {
	ID uint64 `json:"id"`
}

func serviceConfig(given string, id uint64) (string, error) {
	var fields map[string]json.RawMessage
	if given != "" {
		if err := json.Unmarshal([]byte(given), &fields); err != nil {
			return "", fmt.Errorf("%w: ServiceConfig: %w", balance.ErrInvalid, err)
		}
	}
	merged := map[string]any{"loadBalancingConfig": []map[string]policyJSON{{policyName: {id}}}}
	for name, value := range fields {
		if strings.EqualFold(name, "loadBalancingConfig") || strings.EqualFold(name, "loadBalancingPolicy") {
			return "", fmt.Errorf("%w: ServiceConfig must not have %s", balance.ErrInvalid, name)
		}
		merged[name] = value
	}
	text, err := json.Marshal(merged)
	return string(text), err
}

// check tries cfg's numbers without calling any of its functions.
func check(cfg balance.PoolConfig) error {
	cfg.Layout, cfg.OnEvent, cfg.Logger = nil, nil, nil
	_, err := balance.NewPool(sharding.Nodes("any"), cfg)
	return err
}

func init() { balancer.Register(builder{}) }

type builder struct{}

func (builder) Name() string { return policyName }

func (builder) ParseConfig(text json.RawMessage) (serviceconfig.LoadBalancingConfig, error) {
	var named policyJSON
	if err := json.Unmarshal(text, &named); err != nil {
		return nil, err
	}
	entry, ok := policies.Load(named.ID)
	if !ok {
		return nil, fmt.Errorf("%w: only shardgrpc.DialOption may choose %s", balance.ErrInvalid, policyName)
	}
	return entry.(*policy), entry.(*policy).err
}
