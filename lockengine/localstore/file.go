package localstore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/idemlock/idemlock/internal/wire"
)

// The file is a bbolt database. The bucket "meta" has the format's version.
// The bucket "entries" maps a position, eight bytes that count up, to a row:
// expiry in Unix milliseconds, key, token, data, and a CRC-32C of the position
// and all of these. Writing in position order keeps a commit to a few pages.
const formatVersion = "1"

// A row over maxSharedRow bytes is in a bucket of its own at its position, under
// the key "row". bbolt would otherwise write it again whenever a neighbour changes.
const maxSharedRow = 16 << 10

var (
	metaBucket    = []byte("meta")
	versionKey    = []byte("version")
	entriesBucket = []byte("entries")
	rowKey        = []byte("row")
	castagnoli    = crc32.MakeTable(crc32.Castagnoli)

	errVersion = errors.New("unknown format version")
)

type row struct {
	position   uint64
	key, token string
	expires    time.Time
	size       int
}

func positionKey(position uint64) []byte { return binary.BigEndian.AppendUint64(nil, position) }

func getRow(entries *bolt.Bucket, key []byte) []byte {
	if own := entries.Bucket(key); own != nil {
		return own.Get(rowKey)
	}
	return entries.Get(key)
}

func putRow(entries *bolt.Bucket, key, value []byte) error {
	if len(value) <= maxSharedRow {
		return entries.Put(key, value)
	}
	own, err := entries.CreateBucketIfNotExists(key)
	if err != nil {
		return err
	}
	return own.Put(rowKey, value)
}

func deleteRow(entries *bolt.Bucket, key []byte) error {
	err := entries.Delete(key)
	if errors.Is(err, bolterrors.ErrIncompatibleValue) {
		return entries.DeleteBucket(key)
	}
	return err
}

func checksum(position uint64, body []byte) uint32 {
	return crc32.Update(uint32(position), castagnoli, body)
}

func encodeRow(position uint64, key, token string, data []byte, expires time.Time) []byte {
	b := make([]byte, 0, len(key)+len(token)+len(data)+20)
	b = wire.AppendInt(b, expires.UnixMilli())
	b = wire.AppendText(wire.AppendText(b, key), token)
	b = append(b, data...)
	return binary.BigEndian.AppendUint32(b, checksum(position, b))
}

// decodeRow returns data that points into value.
func decodeRow(position uint64, value []byte) (r row, data []byte, err error) {
	end := len(value) - crc32.Size
	if end < 0 || binary.BigEndian.Uint32(value[end:]) != checksum(position, value[:end]) {
		return r, nil, fmt.Errorf("entry %d fails its checksum", position)
	}
	in := wire.Reader{Rest: value[:end]}
	r = row{position: position, expires: time.UnixMilli(in.Int()), key: in.Text(), token: in.Text()}
	r.size = len(in.Rest)
	return r, in.Rest, in.Err
}

// openFile returns the database and its rows, in position order.
func openFile(path string) (*bolt.DB, []row, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, nil, fmt.Errorf("creating the outcome directory: %w", err)
	}
	var db *bolt.DB
	var rows []row
	err := surviveDamage(func() (err error) {
		// Opening for writing walks the file on a goroutine of bbolt's, where
		// damage would end the process. So it is first walked here.
		if rows, err = readRows(path); err != nil {
			return err
		}
		db, err = bolt.Open(path, 0o600, &bolt.Options{
			Timeout: time.Second, NoFreelistSync: true, FreelistType: bolt.FreelistMapType, NoStatistics: true,
		})
		if err != nil {
			return err
		}
		if err = db.Update(createBuckets); err != nil {
			return errors.Join(err, db.Close())
		}
		return nil
	})
	if err != nil {
		return nil, nil, explain(path, err)
	}
	return db, rows, nil
}

func explain(path string, err error) error {
	var system *fs.PathError
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return fmt.Errorf("%s is in use by another gateway: give each its own directory, or share a Redis store", path)
	case errors.Is(err, errVersion):
		return fmt.Errorf("%s: %w: it was written by a newer release", path, err)
	case errors.As(err, &system):
		return fmt.Errorf("opening the outcome file: %w", err)
	}
	return fmt.Errorf("%s is damaged (%w): restore it from a backup, or move it away to start with no remembered outcomes", path, err)
}

// surviveDamage turns the panics and memory faults of a damaged file into errors.
func surviveDamage(f func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("unreadable page: %v", r)
		}
	}()
	return f()
}

func createBuckets(tx *bolt.Tx) error {
	if _, err := tx.CreateBucketIfNotExists(entriesBucket); err != nil {
		return err
	}
	meta, err := tx.CreateBucketIfNotExists(metaBucket)
	if err != nil {
		return err
	}
	return meta.Put(versionKey, []byte(formatVersion))
}

func readRows(path string) (rows []row, err error) {
	if info, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) || (err == nil && info.Size() == 0) {
		return nil, nil
	}
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Second, ReadOnly: true})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	err = db.View(func(tx *bolt.Tx) error {
		if first, _ := tx.Cursor().First(); first == nil {
			return nil // the process that created it stopped before its first commit
		}
		meta, entries := tx.Bucket(metaBucket), tx.Bucket(entriesBucket)
		if meta != nil && string(meta.Get(versionKey)) != formatVersion {
			return fmt.Errorf("%w %.8q", errVersion, meta.Get(versionKey))
		}
		if meta == nil || entries == nil {
			return errors.New("a bucket is missing")
		}
		var last []byte
		return entries.ForEach(func(k, _ []byte) error {
			v := getRow(entries, k)
			if len(k) != 8 || bytes.Compare(k, last) <= 0 || v == nil {
				return errors.New("entries are out of order")
			}
			last = k
			r, _, err := decodeRow(binary.BigEndian.Uint64(k), v)
			rows = append(rows, r)
			return err
		})
	})
	return rows, err
}
