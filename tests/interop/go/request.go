package main

import (
	"log"
	"slices"
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

var requestCases = cases{
	"request.gets-reply": requestGetsReply,
	"trace.of-send":      traceOfSend,
}

func requestGetsReply(t *T) {
	t.createTopic(1)
	responder := t.startProducer()
	t.startMember(subscription{handle: func(request delivery) consumer.ConsumeResult {
		// The library takes the body as an argument but does not set it.
		reply, err := consumer.CreateReplyMessage(request.MessageExt, nil)
		if err == nil {
			reply.Body = append([]byte("re: "), request.Body...)
			_, err = responder.SendSync(background, reply)
		}
		if err != nil {
			log.Printf("%s: cannot reply: %v", t.name, err)
		}
		return consumer.ConsumeSuccess
	}})

	// Replies have no way back until the requester's first heartbeat, which cannot be hurried.
	requester := t.startProducer()
	eventually(func() {
		reply := must(requester.Request(background, 5*time.Second, t.message("ping")))
		equal("body", "re: ping", string(reply.Body))
	})
}

func traceOfSend(t *T) {
	t.createTopic(1)
	t.sender = t.startProducer(producer.WithTrace(&primitive.TraceConfig{GroupName: t.newName(), Resolver: t.resolver()}))
	sent := t.send(t.message("traced"))

	traces := t.startMember(subscription{topic: "RMQ_SYS_TRACE_TOPIC"})
	eventually(func() {
		that(slices.ContainsFunc(traces.received(), func(trace string) bool {
			return strings.HasPrefix(trace, "Pub") && strings.Contains(trace, sent.MsgID)
		}), "no trace names %s", sent.MsgID)
	})
}
