package shardgrpc

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

func TestAPolicyLivesAsLongAsItsOption(t *testing.T) {
	kept := DialOption(Config{})
	DialOption(Config{})
	dropped := lastID.Load()
	require.Eventually(t, func() bool {
		runtime.GC()
		_, held := policies.Load(dropped)
		return !held
	}, time.Minute, time.Millisecond)

	conn, err := grpc.NewClient("passthrough:///unused", kept, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	require.NoError(t, conn.Close())
}
