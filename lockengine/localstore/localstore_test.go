package localstore_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/idemlock/idemlock/internal/testbed"
	"github.com/idemlock/idemlock/lockengine"
	"github.com/idemlock/idemlock/lockengine/localstore"
	"github.com/idemlock/idemlock/lockengine/storetest"
)

func TestConformance(t *testing.T) {
	storetest.Run(t, storetest.InProcess(t, localstore.New(t.TempDir(), 0)))
}

func put(t *testing.T, s *localstore.Store, key string, data []byte, ttl time.Duration) {
	t.Helper()
	_, swapped, err := s.Swap(key, "", lockengine.Entry{Token: "t", Data: data, TTL: ttl})
	if !swapped {
		t.Fatalf("%s was not written: %v", key, err)
	}
}

// filled returns the file of a closed store with 200 entries.
func filled(t *testing.T) (dir string, file []byte) {
	dir = t.TempDir()
	s := localstore.New(dir, 0)
	for i := range 200 {
		put(t, s, fmt.Sprint(i), bytes.Repeat([]byte{byte(i)}, 500), time.Hour)
	}
	testbed.Must(t, s.Close())
	file, err := os.ReadFile(filepath.Join(dir, localstore.FileName))
	testbed.Must(t, err)
	return dir, file
}

func wantOpenError(t *testing.T, dir, text string) {
	t.Helper()
	s := localstore.New(dir, 0)
	if err := s.Open(); err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want %q", err, text)
	}
	testbed.Must(t, s.Close())
}

func TestEntryIsInTheFileWhenSwapReturns(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	s := localstore.New(dir, 0)
	put(t, s, "kept", []byte("data"), time.Hour)
	put(t, s, "deleted", nil, time.Hour)
	_, _, err := s.Swap("deleted", "t", lockengine.Entry{})
	testbed.Must(t, err)

	crashed := t.TempDir()
	testbed.Must(t, os.CopyFS(crashed, os.DirFS(dir)))
	after := localstore.New(crashed, 0)
	kept, _ := after.Get("kept", false)
	deleted, _ := after.Get("deleted", false)
	if string(kept.Data) != "data" || kept.TTL < 50*time.Minute || deleted.Token != "" {
		t.Fatalf("after a crash: %+v, %+v", kept, deleted)
	}
	for _, path := range []string{dir, filepath.Join(dir, localstore.FileName)} {
		if info, _ := os.Stat(path); info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
	}
	testbed.Must(t, s.Close())
	testbed.Must(t, after.Close())
}

func TestSecondGatewayOnTheDirectoryIsRefused(t *testing.T) {
	dir := t.TempDir()
	s := localstore.New(dir, 0)
	testbed.Must(t, s.Open())
	wantOpenError(t, dir, "in use by another gateway")
	testbed.Must(t, s.Close())
}

// testdata/v1 was written by the first release, and is never written again.
func TestFileOfFormatVersion1(t *testing.T) {
	dir := t.TempDir()
	testbed.Must(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	s := localstore.New(dir, 0)
	for key, want := range map[string]string{"shop/a": "first", "shop/b": strings.Repeat("\x00\xff\n", 6000), "shop/expired": ""} {
		if entry, err := s.Get(key, false); err != nil || string(entry.Data) != want || (entry.Token == "t") != (want != "") {
			t.Errorf("%s: got %.40q, %v", key, entry.Data, err)
		}
	}
	testbed.Must(t, s.Close())
}

func TestNewerFormatIsRefused(t *testing.T) {
	dir, _ := filled(t)
	db, err := bolt.Open(filepath.Join(dir, localstore.FileName), 0o600, nil)
	testbed.Must(t, err)
	testbed.Must(t, db.Update(func(tx *bolt.Tx) error { return tx.Bucket([]byte("meta")).Put([]byte("version"), []byte("2")) }))
	testbed.Must(t, db.Close())
	wantOpenError(t, dir, "newer release")
}

func TestDamageIsReportedAndNeverServed(t *testing.T) {
	_, good := filled(t)
	with := func(file []byte) string {
		dir := t.TempDir()
		testbed.WriteFile(t, dir, localstore.FileName, string(file))
		return dir
	}
	wantOpenError(t, with(bytes.Repeat([]byte("not a database "), 3000)), "is damaged")
	wantOpenError(t, with(good[:len(good)/8]), "is damaged")
	wantOpenError(t, with(bytes.ReplaceAll(good, []byte{77, 77, 77, 77}, []byte{77, 77, 77, 78})), "is damaged")

	random := rand.New(rand.NewPCG(1, 2))
	page := os.Getpagesize()
	for at := 2 * page; at < len(good); at += 3 * page {
		file := bytes.Clone(good)
		for i := range 64 {
			file[at+i] = byte(random.Int())
		}
		s := localstore.New(with(file), 0)
		if err := s.Open(); err == nil { // the page was a free one
			for i := range 200 {
				if entry, _ := s.Get(fmt.Sprint(i), false); !bytes.Equal(entry.Data, bytes.Repeat([]byte{byte(i)}, 500)) {
					t.Fatalf("damage at %d changed entry %d", at, i)
				}
			}
		} else if !strings.Contains(err.Error(), "is damaged") {
			t.Fatal(err)
		}
		testbed.Must(t, s.Close())
	}
}

func TestSpaceOfExpiredEntriesIsReused(t *testing.T) {
	dir := t.TempDir()
	s := localstore.New(dir, 0)
	var sizes []int64
	for round := range 4 {
		for i := range 60 {
			put(t, s, fmt.Sprint(round, i), make([]byte, 50_000), 200*time.Millisecond)
		}
		testbed.Until(t, "expiry", func() bool { return s.Health().Used == 0 })
		info, _ := os.Stat(filepath.Join(dir, localstore.FileName))
		sizes = append(sizes, info.Size())
	}
	// One round is 3 MB, and the file grows by doubling.
	if sizes[3] > 8<<20 {
		t.Fatalf("the file kept growing: %v", sizes)
	}
	testbed.Must(t, s.Close())
}
