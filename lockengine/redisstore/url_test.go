package redisstore_test

import (
	"strings"
	"testing"

	"github.com/idemlock/idemlock/lockengine/redisstore"
)

func TestBadURLDoesNotShowItsPassword(t *testing.T) {
	for _, connect := range []func(string, redisstore.Options) (*redisstore.Store, error){
		redisstore.New, redisstore.NewSentinel, redisstore.NewCluster,
	} {
		for _, url := range []string{"redis://:hunter2%zz@host:6379", "redis://u:hunter2#x@host", "http://:hunter2@host", "redis://:hunter2/x@host"} {
			if _, err := connect(url, redisstore.Options{}); err == nil || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("%s: %v", url, err)
			}
		}
	}
}
