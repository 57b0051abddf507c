package memstore_test

import (
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idemlock/idemlock/internal/testbed"
	"github.com/idemlock/idemlock/lockengine"
	"github.com/idemlock/idemlock/lockengine/memstore"
	"github.com/idemlock/idemlock/lockengine/storetest"
)

func TestConformance(t *testing.T) {
	storetest.Run(t, storetest.InProcess(t, memstore.New(0)))
}

func TestFullStoreRefusesNewWorkAndKeepsItsPromises(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := lockengine.New(memstore.New(10_000), lockengine.Config{})
		defer func() { testbed.Must(t, e.Close()) }()
		begin := func(i int) (*lockengine.Claim, *lockengine.Record, error) {
			return e.Begin(t.Context(), lockengine.Operation{Key: strconv.Itoa(i)})
		}
		var claims []*lockengine.Claim
		for i := range 3 {
			claim, _, err := begin(i)
			testbed.Must(t, err)
			claims = append(claims, claim)
		}
		for _, claim := range claims {
			testbed.Must(t, claim.Settle(lockengine.Outcome{Data: make([]byte, 8000), Remember: time.Hour}))
		}
		if _, _, err := begin(3); err == nil || !strings.Contains(err.Error(), "max_size") {
			t.Fatalf("a full store answered %v", err)
		}
		for i := range 3 {
			if _, record, _ := begin(i); record == nil || len(record.Data) != 8000 {
				t.Fatalf("outcome %d was dropped", i)
			}
		}
		time.Sleep(time.Hour + 2*time.Second)
		if h := e.Health(); h.Used != 0 || h.Err != nil {
			t.Fatalf("after expiry: %+v", h)
		}
	})
}
