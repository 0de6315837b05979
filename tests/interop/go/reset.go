package main

import (
	"encoding/binary"
	"encoding/json"
	"io"
	"net"

	"github.com/apache/rocketmq-client-go/v2/consumer"
)

const resetOffsetRequest = 222

var resetCases = cases{
	"reset.replays":              func(t *T) { replays(t, consumer.Clustering) },
	"reset.broadcasting-replays": func(t *T) { replays(t, consumer.BroadCasting) },
}

func replays(t *T, model consumer.MessageModel) {
	t.createTopic(2)
	sent := t.sendAll(numbered(4))
	m := t.startMember(subscription{options: []consumer.Option{consumer.WithConsumerModel(model)}})
	m.awaitBodies(sent...)
	t.rewindGroup()
	eventually(func() {
		for _, body := range sent {
			that(count(m.received(), body) > 1, "%s was not delivered again", body)
		}
	})
}

// rewindGroup sends what mqadmin's resetOffsetByTime does, for which this client has no call.
func (t *T) rewindGroup() {
	header := must(json.Marshal(map[string]any{
		"code": resetOffsetRequest, "language": "JAVA", "version": 515,
		"extFields": map[string]string{"topic": t.topic, "group": t.group, "timestamp": "1", "isForce": "true"},
	}))
	connection := must(net.Dial("tcp", t.brokers[0]))
	defer connection.Close()
	succeed(binary.Write(connection, binary.BigEndian, []int32{int32(4 + len(header)), int32(len(header))}))
	must(connection.Write(header))

	var lengths struct{ Frame, Header int32 }
	succeed(binary.Read(connection, binary.BigEndian, &lengths))
	var reply struct {
		Code   int
		Remark string
	}
	succeed(json.NewDecoder(io.LimitReader(connection, int64(lengths.Header))).Decode(&reply))
	equal("response code with the remark "+reply.Remark, 0, reply.Code)
}
