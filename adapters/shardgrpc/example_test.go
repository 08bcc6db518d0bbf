package shardgrpc_test

import (
	"context"
	"fmt"
	"log"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/sharding/sharding/adapters/shardgrpc"
)

func ExampleDialOption() {
	ctx, request := context.Background(), &pb.SimpleRequest{}
	credentials := grpc.WithTransportCredentials(insecure.NewCredentials())

	conn, err := grpc.NewClient("dns:///thumbs.default.svc.cluster.local:9000", credentials, shardgrpc.DialOption(shardgrpc.Config{}))
	if err != nil {
		log.Fatal(err)
	}
	reply, err := pb.NewTestServiceClient(conn).UnaryCall(shardgrpc.WithKey(ctx, "photo:7"), request)

	fmt.Println(reply, err, conn.Close())
}
