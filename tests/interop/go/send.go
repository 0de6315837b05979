package main

import (
	"context"
	"crypto/rand"
	"math"
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

var sendCases = cases{
	"topic.created-by-first-send": firstSendCreatesTopic,
	"send.keeps-every-field":      sendKeepsEveryField,
	"send.async":                  sendAsync,
	"send.one-way":                sendOneWay,
	"send.batch":                  sendBatch,
	"send.compressed":             sendCompressed,
	"send.largest-body":           sendLargestBody,
}

func firstSendCreatesTopic(t *T) {
	equal("offset", 0, t.send(t.message("first")).QueueOffset)
	t.awaitRoute(t.topic, 4)
	t.startMember(subscription{}).awaitBodies("first")
}

func sendKeepsEveryField(t *T) {
	t.createTopic(1)
	message := with(t.message("body"), "city", "Zürich 苏黎世").WithTag("paid").WithKeys([]string{"order-1", "order-2"})
	message.Flag = 42
	before := time.Now()
	sent := t.send(message)

	got := t.consumeAll(1)[0]
	equal("body", "body", string(got.Body))
	equal("tag", "paid", got.GetTags())
	equal("keys", []string{"order-1", "order-2"}, strings.Fields(got.GetKeys()))
	equal("property", "Zürich 苏黎世", got.GetProperty("city"))
	equal("flag", 42, got.Flag)
	equal("unique id", sent.MsgID, got.MsgId)
	equal("offset id", sent.OffsetMsgID, got.OffsetMsgId)
	equal("store host", t.brokers[0], got.StoreHost)
	notBefore("storing", before, time.UnixMilli(got.StoreTimestamp))
}

func sendAsync(t *T) {
	t.createTopic(1)
	sender := t.startProducer()
	offsets := make(chan int64, 20)
	for _, body := range numbered(20) {
		succeed(sender.SendAsync(background, func(_ context.Context, result *primitive.SendResult, err error) {
			if err == nil {
				offsets <- result.QueueOffset
			}
		}, t.message(body)))
	}

	t.startMember(subscription{}).awaitBodies(numbered(20)...)
	eventually(func() { equal("replies", 20, len(offsets)) })
	distinct := map[int64]bool{}
	for range 20 {
		distinct[<-offsets] = true
	}
	that(len(distinct) == 20 && distinct[0] && distinct[19], "offsets in the replies: %v", distinct)
}

func sendOneWay(t *T) {
	t.createTopic(2)
	sender := t.startProducer()
	for _, body := range numbered(10) {
		succeed(sender.SendOneWay(background, t.message(body)))
	}
	t.startMember(subscription{}).awaitBodies(numbered(10)...)
}

func sendBatch(t *T) {
	t.createTopic(1)
	var batch []*primitive.Message
	for _, body := range numbered(5) {
		batch = append(batch, t.message(body).WithTag("tag-"+body))
	}
	equal("offset of the first item", 0, t.send(batch...).QueueOffset)

	ids := map[string]bool{}
	for _, item := range t.consumeAll(5) {
		equal("body", numbered(5)[item.QueueOffset], string(item.Body))
		equal("tag", "tag-"+string(item.Body), item.GetTags())
		ids[item.MsgId] = true
	}
	equal("distinct ids", 5, len(ids))
}

func sendCompressed(t *T) {
	t.createTopic(1)
	text := strings.Repeat("compressible ", 10_000)
	t.send(t.message(text))

	got := t.consumeAll(1)[0]
	equal("body", text, string(got.Body))
	that(got.StoreSize < 4096, "the record takes %d bytes", got.StoreSize)
}

func sendLargestBody(t *T) {
	t.createTopic(1)
	body := make([]byte, 4<<20)
	must(rand.Read(body))
	t.sender = t.startProducer(producer.WithCompressMsgBodyOverHowmuch(math.MaxInt32))
	t.send(primitive.NewMessage(t.topic, body))
	that(string(body) == string(t.consumeAll(1)[0].Body), "the body changed")
}
