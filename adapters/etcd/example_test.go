package etcd_test

import (
	"context"
	"fmt"
	"log"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/sharding/sharding/adapters/etcd"
)

func ExampleStore() {
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{"localhost:2379"}})
	if err != nil {
		log.Fatal(err)
	}
	store, err := etcd.NewStore(client, "/orders/topology", etcd.Config{})
	if err != nil {
		log.Fatal(err)
	}

	for doc, err := range store.Watch(context.Background()) {
		if err != nil {
			log.Print(err)
			continue
		}
		fmt.Println(doc.Version, doc.Layout.Fingerprint())
	}
}
