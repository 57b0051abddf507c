package testbed

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// debianClasspath adds the jars for TLS, which zookeeper.jar does not name.
const debianClasspath = "/usr/share/java/zookeeper.jar:/usr/share/java/netty-codec.jar:" +
	"/usr/share/java/netty-resolver.jar:/usr/share/java/netty-transport-native-unix-common.jar"

// Ensemble is a group of ZooKeeper servers.
type Ensemble struct {
	Members []*Process
	Addrs   []string
}

// StartZooKeeper starts an ensemble with extra lines of configuration. It uses
// Debian's jars unless ZOOKEEPER_CLASSPATH names others.
func StartZooKeeper(t T, size int, config ...string) *Ensemble {
	t.Helper()
	classpath := cmp.Or(os.Getenv("ZOOKEEPER_CLASSPATH"), debianClasspath)
	if _, err := os.Stat(strings.TrimSuffix(filepath.SplitList(classpath)[0], "*")); err != nil {
		t.Fatalf("ZooKeeper is not installed: integration/test.sh installs it (%v)", err)
	}
	config = append(config, "tickTime=250", "initLimit=40", "syncLimit=6", "maxSessionTimeout=60000", "maxClientCnxns=0",
		"clientPortAddress=127.0.0.1", "admin.enableServer=false", "4lw.commands.whitelist=srvr")
	e := &Ensemble{}
	for i := range size {
		p := NewProcess(t)
		e.Members, e.Addrs = append(e.Members, p), append(e.Addrs, p.Addr)
		if size > 1 {
			config = append(config, fmt.Sprintf("server.%d=%s:%s", i+1, Addr(t), Port(Addr(t))))
		}
	}
	for i, p := range e.Members {
		WriteFile(t, p.Dir, "myid", strconv.Itoa(i+1))
		file := WriteFile(t, p.Dir, "zoo.cfg", strings.Join(append(config, "dataDir="+p.Dir, "clientPort="+Port(p.Addr)), "\n"))
		p.command = []string{
			Find(t, "java"), "-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
			"-Dzookeeper.jmx.log4j.disable=true", "-Dzookeeper.preAllocSize=4096", "-Dznode.container.checkIntervalMs=1000",
			"-cp", classpath, "org.apache.zookeeper.server.quorum.QuorumPeerMain", file,
		}
		p.ready = func() error {
			if serverStat(p, "Mode") == "" {
				return errors.New("not serving")
			}
			return nil
		}
		p.Spawn()
	}
	for _, p := range e.Members {
		p.AwaitReady()
	}
	return e
}

// serverStat returns a line of the srvr command, or nothing if p does not serve.
func serverStat(p *Process, name string) string {
	conn, err := net.Dial("tcp", p.Addr)
	if err != nil {
		return ""
	}
	defer func() { _ = conn.Close() }()
	// Any failure leaves the reply without the line.
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	_, _ = io.WriteString(conn, "srvr")
	reply, _ := io.ReadAll(conn)
	if found := regexp.MustCompile(name + `: (\S+)`).FindSubmatch(reply); found != nil {
		return string(found[1])
	}
	return ""
}

// Leader waits for a leader, or a standalone server, and returns it.
func (e *Ensemble) Leader(t T) (leader *Process) {
	t.Helper()
	Until(t, "a ZooKeeper leader", func() bool {
		for _, leader = range e.Members {
			if mode := serverStat(leader, "Mode"); mode == "leader" || mode == "standalone" {
				return true
			}
		}
		return false
	})
	return leader
}

// Nodes returns the number of nodes in the tree.
func (e *Ensemble) Nodes(t T) (n int) {
	t.Helper()
	Await(t, "the node count", func() (err error) {
		n, err = strconv.Atoi(serverStat(e.Leader(t), "Node count"))
		return err
	})
	return n
}

// ZooKeeperTLS returns the configuration that also serves TLS at addr.
func ZooKeeperTLS(addr string, cert Certificate) []string {
	return []string{
		"serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory",
		"secureClientPortAddress=127.0.0.1", "secureClientPort=" + Port(addr),
		"ssl.keyStore.location=" + cert.BothFile, "ssl.trustStore.location=" + cert.CertFile, "ssl.clientAuth=none",
	}
}
